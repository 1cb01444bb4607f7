//! A catalogue of images.
