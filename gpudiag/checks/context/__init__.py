"""Are contexts created and destroyed cleanly?"""
