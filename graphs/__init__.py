"""Graph store, readers, snapshots, features, splits and the sampler."""
