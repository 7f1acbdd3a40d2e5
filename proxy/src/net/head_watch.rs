//! Watches the head of an HTTP/1 message arrive, for two things that hyper does not tell.
//!
//! One is when it began. The other is whether it had a `Content-Length`: given that and
//! `Transfer-Encoding`, hyper drops the former, where Envoy refuses the message. A head that is
//! pipelined, or follows an informational response, goes unseen. Then hyper's handling, which is
//! safe, is what applies.

use tokio::time::Instant;

const CONTENT_LENGTH: &[u8] = b"content-length:";

#[derive(Default)]
pub(crate) struct HeadWatch {
    began: Option<Instant>,
    /// The start of the current line, as far as it matters.
    line: [u8; CONTENT_LENGTH.len()],
    line_len: usize,
    has_lines: bool,
    complete: bool,
    pub has_content_length: bool,
}

impl HeadWatch {
    /// When the first byte came, if the head has been left unfinished since.
    pub(crate) fn began(&self) -> Option<Instant> {
        self.began.filter(|_| !self.complete)
    }

    pub(crate) fn is_untouched(&self) -> bool {
        !self.has_lines && self.line_len == 0
    }

    pub(crate) fn scan(&mut self, mut data: &[u8]) {
        while !self.complete && !data.is_empty() {
            let end = memchr::memchr(b'\n', data);
            let (part, rest) = data.split_at(end.map_or(data.len(), |at| at + 1));
            for (kept, byte) in self.line.iter_mut().skip(self.line_len).zip(part) {
                *kept = *byte;
                self.line_len += 1;
            }
            if end.is_some() {
                self.end_line();
            }
            data = rest;
        }
        // Empty lines before a request, which some clients send, do not begin it.
        if !self.complete && (self.has_lines || self.line_len > 1) {
            self.began.get_or_insert_with(Instant::now);
        }
    }

    fn end_line(&mut self) {
        match self.line.get(..std::mem::take(&mut self.line_len)).unwrap_or_default() {
            b"\n" | b"\r\n" => self.complete = self.has_lines,
            line => {
                self.has_lines = true;
                self.has_content_length |= line.eq_ignore_ascii_case(CONTENT_LENGTH);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn watch(request: &str, piece: usize) -> HeadWatch {
        let mut watch = HeadWatch::default();
        request.as_bytes().chunks(piece).for_each(|data| watch.scan(data));
        watch
    }

    #[test]
    fn only_a_header_of_the_head_counts_however_the_bytes_are_split() {
        for piece in [1, 2, 7, 1000] {
            assert!(
                watch("\r\nPUT / HTTP/1.1\r\nContent-LENGTH: 1\r\n\r\n", piece).has_content_length
            );
            let elsewhere = "PUT / HTTP/1.1\r\nx-content-length: 1\r\n\r\ncontent-length: 1\r\n";
            assert!(!watch(elsewhere, piece).has_content_length);
        }
    }

    #[test]
    fn a_head_is_timed_only_while_it_is_unfinished() {
        assert!(watch("\r\n", 1).began().is_none());
        assert!(watch("GET / HTTP/1.1\r\nhost: a\r\n", 1).began().is_some());
        assert!(watch("GET / HTTP/1.1\r\nhost: a\r\n\r\n", 1).began().is_none());
    }
}
