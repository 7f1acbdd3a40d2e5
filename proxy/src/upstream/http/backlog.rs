//! Estimates how much of an HTTP/2 connection's window is held by responses that nobody reads.
//!
//! The window is released only as callers read, so slow ones can stall every other response on the
//! connection. hyper does not tell what is left of it.

use std::cell::Cell;

use crate::config::Http2Options;

#[derive(Default)]
pub(super) struct Backlog {
    /// Bytes received and not passed on. That overstates, by heads and by what was cancelled.
    unread: Cell<usize>,
    /// Responses that may have data waiting.
    behind: Cell<u32>,
    /// Whether the last of those has caught up since bytes last came.
    cleared: Cell<bool>,
}

impl Backlog {
    pub(super) fn received(&self, len: usize) {
        // Forgotten only now, when every response that the last bytes began has been counted.
        let carried = if self.cleared.take() { 0 } else { self.unread.get() };
        self.unread.set(carried.saturating_add(len));
    }

    pub(super) fn passed_on(&self, len: usize) {
        self.unread.update(|unread| unread.saturating_sub(len));
    }

    pub(super) fn count_behind(&self, is_behind: bool) {
        self.behind.update(|count| if is_behind { count + 1 } else { count - 1 });
        self.cleared.set(self.behind.get() == 0);
    }

    /// Whether less than a quarter of the window is left.
    pub(super) fn fills(&self, windows: &Http2Options) -> bool {
        let most = (self.behind.get() as usize).saturating_mul(windows.stream_window as usize);
        self.unread.get().min(most) > windows.connection_window as usize / 4 * 3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOWS: Http2Options = Http2Options {
        max_streams: 9,
        stream_window: 160,
        connection_window: 240,
        keepalive: None,
    };

    #[test]
    fn only_what_is_still_unread_fills_the_window() {
        let backlog = Backlog::default();
        backlog.received(240);
        backlog.count_behind(true);
        assert!(!backlog.fills(&WINDOWS), "one stream cannot hold it all");
        backlog.count_behind(true);
        assert!(backlog.fills(&WINDOWS));
        backlog.passed_on(100);
        assert!(!backlog.fills(&WINDOWS));

        [false, false].into_iter().for_each(|behind| backlog.count_behind(behind));
        backlog.received(100);
        [true, true].into_iter().for_each(|behind| backlog.count_behind(behind));
        assert!(!backlog.fills(&WINDOWS), "what was cancelled is forgotten");
    }
}
