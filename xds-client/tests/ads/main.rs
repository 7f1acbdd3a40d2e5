//! The client against a tonic server, over loopback sockets.

#![cfg(test)]

mod connection;
mod exchange;
mod server;
