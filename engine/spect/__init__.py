"""The SPECT system: camera, collimator, attenuation, detector response and projector."""
