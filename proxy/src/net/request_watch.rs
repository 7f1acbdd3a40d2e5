//! Follows the requests of an HTTP/1 connection, so that a pipelined head is watched like any other.
//!
//! It has to agree with hyper only on what hyper accepts, since anything else ends the connection.

use std::mem;

use super::head_watch::{HeadWatch, Lines};

#[derive(Default)]
pub(crate) struct RequestWatch {
    lines: Lines,
    head: HeadWatch,
    /// Bytes of a body to pass over, before lines of the kind `expected`.
    skip: u64,
    expected: Expected,
    /// Heads that have arrived, and that hyper has yet to hand over.
    waiting: u32,
    /// The first fault, and how many of the waiting heads are ahead of it.
    fault: Option<(u32, &'static str)>,
}

#[derive(Clone, Copy, Default)]
enum Expected {
    #[default]
    Head,
    ChunkSize,
    Trailers,
}

impl RequestWatch {
    pub(crate) fn scan(&mut self, mut data: &[u8]) {
        loop {
            let skipped = self.skip.min(data.len() as u64);
            self.skip -= skipped;
            data = data.get(skipped as usize..).unwrap_or_default();
            if data.is_empty() {
                return;
            }
            match self.expected {
                Expected::Head => {
                    if self.lines.next(&mut data, |line| self.head.read(line)) == Some(true) {
                        self.end_head();
                    }
                }
                Expected::ChunkSize => match self.lines.next(&mut data, chunk_size) {
                    Some(0) => self.expected = Expected::Trailers,
                    // With the line ending that follows the chunk.
                    Some(size) => self.skip = size.saturating_add(2),
                    None => {}
                },
                Expected::Trailers => {
                    if self.lines.next(&mut data, <[u8]>::is_empty) == Some(true) {
                        self.expected = Expected::Head;
                    }
                }
            }
        }
    }

    fn end_head(&mut self) {
        let head = mem::take(&mut self.head);
        self.fault = self.fault.or(head.fault().map(|fault| (self.waiting, fault)));
        self.waiting = self.waiting.saturating_add(1);
        match head.has_coding {
            true => self.expected = Expected::ChunkSize,
            false => self.skip = head.length.unwrap_or(0),
        }
    }

    /// For each request that hyper hands over: why it must be refused, if it must.
    pub(crate) fn take_fault(&mut self) -> Option<&'static str> {
        self.waiting = self.waiting.saturating_sub(1);
        let (ahead, fault) = self.fault.as_mut()?;
        let is_due = *ahead == 0;
        *ahead = ahead.saturating_sub(1);
        is_due.then_some(*fault)
    }

    /// Whether every byte so far belongs to a request that is whole, and was handed over.
    pub(crate) fn is_at_rest(&self) -> bool {
        matches!((self.expected, self.waiting, self.skip), (Expected::Head, 0, 0))
            && !self.head.has_begun
            && self.lines.is_empty()
    }

    /// Whether the next request to be served has begun, and its head has not ended.
    pub(crate) fn is_within_head(&self) -> bool {
        matches!((self.expected, self.waiting), (Expected::Head, 0))
            && (self.head.has_begun || self.lines.is_within_line())
    }
}

fn chunk_size(line: &[u8]) -> u64 {
    let digits = line.iter().map_while(|byte| char::from(*byte).to_digit(16));
    digits.fold(0, |size, digit| size.saturating_mul(16).saturating_add(digit.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DECOY: &str = "GET /#a HTTP/1.1\r\n\r\n";

    #[test]
    fn a_fault_is_laid_at_its_own_request_however_the_bytes_are_split() {
        let size = DECOY.len();
        let sound = [
            "\r\nGET / HTTP/1.1\nx-content-length: #\n\n".to_owned(),
            format!("PUT / HTTP/1.1\r\nContent-Length:  0{size} \r\n\r\n{DECOY}"),
            format!(
                "PUT / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n\
                 {size:X};a=b\r\n{DECOY}\r\n0{size:x} \r\n{DECOY}\r\n0\r\nx: #\r\n\r\n"
            ),
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let count = rng.usize(..6);
            let stream = String::from_iter((0..count).map(|_| &**rng.choice(&sound).unwrap()));
            let mut watch = RequestWatch::default();
            (stream + DECOY).as_bytes().chunks(rng.usize(1..300)).for_each(|it| watch.scan(it));

            assert!((0..count).all(|_| watch.take_fault().is_none()));
            assert!(watch.take_fault().is_some() && !watch.is_within_head());
        }
    }

    #[test]
    fn a_head_is_awaited_only_while_it_is_unfinished() {
        let mut watch = RequestWatch::default();
        for (data, expected) in
            [("\r\n\r", false), ("\nG", true), ("ET / HTTP/1.1\r\n", true), ("\r\nG", false)]
        {
            watch.scan(data.as_bytes());
            assert_eq!(watch.is_within_head(), expected, "{data:?}");
        }
        watch.take_fault();
        assert!(watch.is_within_head());
    }
}
