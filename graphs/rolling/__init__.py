"""The default computed features: blocks of structural node features, each updated from one snapshot to the next."""
