"""ReLU networks as frames that each input chooses: sections II and III of the MRI paper."""
