"""What is wrong with a scan besides its gaps: spikes, bad channels, shading and ringing."""
