"""The private source. These words have one meaning in all of it.

state    Sums in fixed memory. For the AUC they are histograms of the scores, on a grid.
buffer   The rows themselves, in arrays of fixed shape. A stream is a state or a buffer.
name     The string of settings under which a stream's arrays are stored.
reader   A function that gives a figure, such as the AUC, from a stream or an exact result.
label    One binary problem. With slices, which are subsets of the rows, each has its own labels.
sound    Of a label: no row was invalid, and no sum has left the range of floats.
limb     One of two float32 arrays whose sum is a value, which gives about 48 bits.
host     NumPy. A device is anything that holds JAX arrays, even a CPU.
"""
