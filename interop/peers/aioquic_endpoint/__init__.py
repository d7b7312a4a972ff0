"""An endpoint for the QUIC Interop Runner on aioquic."""
