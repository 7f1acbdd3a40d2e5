//! Kernel pipes for `splice`, lent to a stream only while bytes are on their way through.

use std::{
    cell::RefCell,
    io,
    os::fd::{AsFd, OwnedFd},
    sync::atomic::{AtomicUsize, Ordering},
};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use super::descriptors;

/// The most that Linux grants without privilege. At the default 64 KiB, splicing is no cheaper
/// than copying through a large buffer.
const CAPACITY: usize = 1 << 20;

/// Linux lets a user have 64 MiB of pipes. Past this, streams are copied instead.
const MOST_PIPES: usize = 48;

/// Spare pipes that a worker keeps. More are in use only while receivers are slow.
const MOST_SPARE: usize = 4;

static OPEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static SPARE: RefCell<Vec<Pipe>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Pipe {
    outlet: OwnedFd,
    inlet: OwnedFd,
    held: usize,
}

impl Pipe {
    pub(super) fn borrow() -> Option<Self> {
        SPARE.with_borrow_mut(Vec::pop).or_else(Self::open)
    }

    fn open() -> Option<Self> {
        if OPEN.load(Ordering::Relaxed) >= MOST_PIPES {
            return None;
        }
        let (outlet, inlet) = pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC).ok()?;
        descriptors::check(&inlet).ok()?;
        fcntl_setpipe_size(&inlet, CAPACITY).ok()?;
        OPEN.fetch_add(1, Ordering::Relaxed);
        Some(Self { outlet, inlet, held: 0 })
    }

    /// Only an empty pipe is kept: what it holds belongs to one stream.
    pub(super) fn give_back(self) {
        SPARE.with_borrow_mut(|spare| {
            if self.is_empty() && spare.len() < MOST_SPARE {
                spare.push(self);
            }
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held == 0
    }

    pub(super) fn fill(&mut self, source: impl AsFd, most: usize) -> io::Result<usize> {
        let most = most.min(CAPACITY);
        let moved = splice(source, None, &self.inlet, None, most, SpliceFlags::NONBLOCK)?;
        self.held += moved;
        Ok(moved)
    }

    pub(super) fn drain(&mut self, sink: impl AsFd) -> io::Result<usize> {
        let moved = splice(&self.outlet, None, sink, None, self.held, SpliceFlags::NONBLOCK)?;
        self.held -= moved;
        Ok(moved)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Ordering::Relaxed);
    }
}
