//! Replicas and CPU limits under a latency target.
