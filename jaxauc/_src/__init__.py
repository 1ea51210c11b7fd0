"""The private source. All of it uses these words.

state    Sums in fixed memory. For the AUC they are histograms of the scores, on a grid.
buffer   The rows themselves, in arrays of fixed shape. A stream is a state or a buffer.
name     The string of settings under which a stream's arrays are stored.
reader   A function for a figure such as the AUC. Users pass a state, and its work gets a tally.
label    A row's 0 or 1, or a column of them: one binary problem. Each slice (subset) has its own.
sound    Of a label: no row was invalid, and no sum has left the range of floats.
limb     One of two float32 arrays whose sum is a value, which gives about 48 bits.
host     NumPy. A device is anything that holds JAX arrays, even a CPU.
"""
