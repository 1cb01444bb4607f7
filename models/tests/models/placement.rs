//! The placement of jobs and replicas.
