
kernel void add(global const float *x, global float *y, int n)
{ int i = get_global_id(0); if (i < n) y[i] = x[i] + ONE; }
kernel void gather(global const float *x, global const int *at, global float *y, local int *spare)
{ int i = get_global_id(0); y[i] = x[at[i]]; }
kernel void put(global float *y, int at) { y[at] = 1; }
