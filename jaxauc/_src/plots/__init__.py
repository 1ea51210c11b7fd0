"""What the plots share. Only `jaxauc.plot` imports it, once Matplotlib is known to be there."""
