//! Ranks that share a collective, on a virtual clock.
