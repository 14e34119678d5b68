"""What a scan is: k-space, its sampling, its pictures and their place in the patient."""
