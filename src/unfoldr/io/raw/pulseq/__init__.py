"""Pulseq sequences (``.seq``), which tell what the readouts of their scan are."""
