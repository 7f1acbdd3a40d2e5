//! Follows the frames that an HTTP/2 peer sends, for two things that h2 does not tell.
//!
//! One is that a block of headers has been left unfinished. The other is that trailers were so
//! large that h2 may have dropped some of them, which it does in silence.

use super::http_limits::HeadLimits;

const PREFACE_LEN: usize = 24;
const HEADER_LEN: usize = 9;

const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;

const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

#[derive(Default)]
pub(crate) struct FrameWatch {
    header: [u8; HEADER_LEN],
    header_len: usize,
    /// What is left of the current frame, or of the preface.
    skip: usize,
    /// Whether that is a part of a head.
    skips_head: bool,
    awaits_continuation: bool,
    /// The size so far of the latest block, if it ends its stream as trailers do.
    last_block: Option<usize>,
    largest_last_block: usize,
}

impl FrameWatch {
    pub(crate) fn of_caller() -> Self {
        Self { skip: PREFACE_LEN, ..Self::default() }
    }

    pub(crate) fn scan(&mut self, mut data: &[u8]) {
        // Only before a caller's first frame is there something to skip under no header.
        self.skips_head |= self.skip > 0 && self.header == [0; HEADER_LEN];
        loop {
            let skipped = self.skip.min(data.len());
            self.skip -= skipped;
            data = data.get(skipped..).unwrap_or_default();
            while let Some(slot) = self.header.get_mut(self.header_len) {
                let Some(byte) = data.split_off_first() else { return };
                *slot = *byte;
                self.header_len += 1;
            }
            self.begin_frame();
        }
    }

    fn begin_frame(&mut self) {
        let [high, middle, low, kind, flags, ..] = self.header;
        self.header_len = 0;
        self.skip = u32::from_be_bytes([0, high, middle, low]) as usize;
        self.skips_head = matches!(kind, HEADERS | CONTINUATION);
        if kind == HEADERS {
            self.last_block = (flags & END_STREAM != 0).then_some(0);
        }
        if self.skips_head {
            self.awaits_continuation = flags & END_HEADERS == 0;
            self.last_block = self.last_block.map(|size| size.saturating_add(self.skip));
            self.largest_last_block = self.largest_last_block.max(self.last_block.unwrap_or(0));
        }
    }

    /// A preface that has begun counts as a head.
    pub(crate) fn is_within_head(&self) -> bool {
        self.awaits_continuation || (self.skips_head && self.skip > 0)
    }

    /// Once this holds, no trailers on the connection can be taken to be whole.
    pub(crate) fn may_have_lost_trailers(&self, limits: HeadLimits) -> bool {
        self.largest_last_block > limits.http2_block()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, len: u16) -> Vec<u8> {
        let [high, low] = len.to_be_bytes();
        [&[0, high, low, kind, flags, 0, 0, 0, 1][..], &vec![HEADERS; len.into()]].concat()
    }

    #[test]
    fn blocks_are_followed_however_the_bytes_are_split() {
        let limits = HeadLimits { count: 10, bytes: 1000 };
        for piece in [1, 2, 8, 10, 10_000] {
            let mut watch = FrameWatch::of_caller();
            assert!(!watch.is_within_head());
            for (data, is_within_head, is_lossy) in [
                (vec![b'P'; 4], true, false),
                (vec![b'P'; 20], false, false),
                (frame(HEADERS, END_HEADERS, 2000), false, false),
                (frame(0, END_STREAM, 2000), false, false),
                (frame(HEADERS, END_STREAM, 1000), true, false),
                (frame(CONTINUATION, END_HEADERS, 1000), false, true),
                (frame(HEADERS, END_HEADERS, 9)[..12].to_vec(), true, true),
            ] {
                data.chunks(piece).for_each(|data| watch.scan(data));
                assert_eq!(watch.is_within_head(), is_within_head);
                assert_eq!(watch.may_have_lost_trailers(limits), is_lossy);
            }
        }
    }
}
