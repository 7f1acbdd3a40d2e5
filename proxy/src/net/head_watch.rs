//! Reads the head of an HTTP/1 message as it arrives, for what hyper passes over in silence.
//!
//! hyper drops a `Content-Length` that is repeated or comes with `Transfer-Encoding`, and cuts a
//! fragment off a target. Envoy refuses all three. Nothing here decides where a message ends.

use std::mem;

/// More of a line than hyper takes in a target. The rest is not kept.
const LONGEST_LINE: usize = 128 * 1024;

/// Cuts bytes into lines, and copies only a line that comes in pieces.
#[derive(Default)]
pub(crate) struct Lines {
    partial: Vec<u8>,
}

impl Lines {
    /// Takes a line from `data`, and reads it without its ending. `None` if `data` runs out first.
    pub(crate) fn next<T>(&mut self, data: &mut &[u8], read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let Some(end) = memchr::memchr(b'\n', data) else {
            self.keep(mem::take(data));
            return None;
        };
        let (mut line, rest) = data.split_at(end);
        *data = rest.get(1..).unwrap_or_default();
        let joined;
        if !self.partial.is_empty() {
            self.keep(line);
            joined = mem::take(&mut self.partial);
            line = &joined;
        }
        Some(read(line.strip_suffix(b"\r").unwrap_or(line)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.partial.is_empty()
    }

    pub(crate) fn is_within_line(&self) -> bool {
        !matches!(*self.partial, [] | [b'\r'])
    }

    fn keep(&mut self, part: &[u8]) {
        self.partial.extend(part.iter().take(LONGEST_LINE - self.partial.len()));
    }
}

/// What the lines of a head have said so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct HeadWatch {
    pub has_begun: bool,
    pub length: Option<u64>,
    pub has_coding: bool,
    is_interim: bool,
    has_fragment: bool,
    repeats_length: bool,
}

impl HeadWatch {
    /// Returns whether the line ends the head. Empty lines before a head do not begin it.
    pub(crate) fn read(&mut self, line: &[u8]) -> bool {
        if line.is_empty() {
            return self.has_begun;
        }
        if !mem::replace(&mut self.has_begun, true) {
            match line.strip_prefix(b"HTTP/") {
                Some(status) => self.is_interim = status.get(4) == Some(&b'1'),
                None => self.has_fragment = line.contains(&b'#'),
            }
        } else if let Some(value) = value_of(b"content-length:", line) {
            let length = str::from_utf8(value.trim_ascii()).ok().and_then(|it| it.parse().ok());
            self.repeats_length |= self.length.replace(length.unwrap_or(0)).is_some();
        } else {
            self.has_coding |= value_of(b"transfer-encoding:", line).is_some();
        }
        false
    }

    pub(crate) fn fault(&self) -> Option<&'static str> {
        if self.has_coding && self.length.is_some() {
            Some("the head has both Transfer-Encoding and Content-Length")
        } else if self.repeats_length {
            Some("the head has more than one Content-Length")
        } else {
            self.has_fragment.then_some("the target has a fragment")
        }
    }
}

fn value_of<'a>(name: &[u8], line: &'a [u8]) -> Option<&'a [u8]> {
    let (start, value) = line.split_at_checked(name.len())?;
    start.eq_ignore_ascii_case(name).then_some(value)
}

/// Follows a response to the end of its final head.
#[derive(Default)]
pub(crate) struct ResponseWatch {
    lines: Lines,
    pub head: HeadWatch,
    pub has_begun: bool,
    complete: bool,
}

impl ResponseWatch {
    pub(crate) fn scan(&mut self, mut data: &[u8]) {
        while !self.complete && !data.is_empty() {
            let ended = self.lines.next(&mut data, |line| self.head.read(line)) == Some(true);
            self.has_begun |= self.head.has_begun || self.lines.is_within_line();
            match ended && self.head.is_interim {
                true => self.head = HeadWatch::default(),
                false => self.complete = ended,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_headers_of_the_final_head_count_however_the_bytes_are_split() {
        let (hints, ok) = ("HTTP/1.1 103 Hints\r\n", "HTTP/1.1 200 #1\r\n");
        let (length, coding) = ("Content-LENGTH: 1\r\n", "transfer-encoding: chunked\r\n");
        for (response, is_faulty) in [
            (format!("{hints}\r\n{ok}{length}{coding}\r\n"), true),
            (format!("{hints}{length}\r\n{ok}{coding}\r\n"), false),
            (format!("{ok}{coding}x-{length}\r\n{length}"), false),
        ] {
            for piece in [1, 2, 7, 1000] {
                let mut watch = ResponseWatch::default();
                response.as_bytes().chunks(piece).for_each(|data| watch.scan(data));
                assert_eq!(watch.head.fault().is_some(), is_faulty, "{response:?}");
            }
        }
    }
}
