"""``unfoldr serve``: readouts come in by ISMRMRD's streaming protocol, and images go back."""
