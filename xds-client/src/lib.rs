//! An xDS client.
