"""`gpudiag bisect`: run a failing command again and again, to find what its failure depends on."""
