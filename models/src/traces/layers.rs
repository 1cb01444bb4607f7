//! The layers of successive versions of images.
