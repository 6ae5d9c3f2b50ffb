kernel void slope(global float *dst, global const float *src)
{ int i = get_global_id(0); dst[i] = src[i + 1]; }
