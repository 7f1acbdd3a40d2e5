//! Normalises a request's path, so that access rules see what the origin will act on.

use bytes::Bytes;
use http::uri::PathAndQuery;

use super::refusal::Refusal;
use crate::config::{EscapedSlashes, PathRules};

pub(super) fn clean(target: PathAndQuery, rules: PathRules) -> Result<PathAndQuery, Refusal> {
    let original = target.path().as_bytes();
    if rules == PathRules::default() || is_plain(original) {
        return Ok(target);
    }
    let mut path = original.to_vec();
    let mut redirect = false;
    if rules.escaped_slashes != EscapedSlashes::Keep {
        path = unescape(&path, is_slash);
        match (path != original, rules.escaped_slashes) {
            (true, EscapedSlashes::Reject) => {
                return Err(Refusal::malformed("the path has an escaped slash"));
            }
            (true, EscapedSlashes::Redirect) => redirect = true,
            _ => {}
        }
    }
    if rules.normalize {
        path = normalize(&path)
            .filter(|path| {
                rules.escaped_slashes == EscapedSlashes::Keep || unescape(path, is_slash) == *path
            })
            .ok_or_else(|| Refusal::malformed("the path cannot be normalised"))?;
    }
    if rules.merge_slashes {
        path.dedup_by(|next, previous| (*previous, *next) == (b'/', b'/'));
    }
    if let Some(query) = target.query() {
        path.push(b'?');
        path.extend_from_slice(query.as_bytes());
    }
    let target = parse(path)?;
    if redirect { Err(Refusal::redirect(&target)) } else { Ok(target) }
}

pub(super) fn parse(target: Vec<u8>) -> Result<PathAndQuery, Refusal> {
    PathAndQuery::from_maybe_shared(Bytes::from(target))
        .map_err(|_| Refusal::malformed("the path is not valid"))
}

/// Whether no rule could change it.
fn is_plain(path: &[u8]) -> bool {
    !path.iter().any(|byte| matches!(byte, b'%' | b'\\') || needs_escape(*byte))
        && !path.windows(2).any(|pair| matches!(pair, b"/." | b"//"))
}

/// RFC 3986, section 6. As some origins have it, a backslash is a slash, and `..;x` is `..`.
fn normalize(path: &[u8]) -> Option<Vec<u8>> {
    let unreserved = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    let path = unescape(path, unreserved);
    // `%%32%65` has just become `%2e`, which the origin would unescape in its turn.
    if unescape(&path, |byte| byte == 0 || unreserved(byte)) != path {
        return None;
    }
    let mut kept = Vec::new();
    let mut segments = path.split(|byte| is_slash(*byte)).skip(1).peekable();
    while let Some(segment) = segments.next() {
        let bare = segment.split(|byte| *byte == b';').next().unwrap_or_default();
        if bare == b".." {
            kept.pop();
        }
        match bare {
            b"." | b".." if segments.peek().is_some() => {}
            b"." | b".." => kept.push(&[][..]),
            _ => kept.push(segment),
        }
    }
    let mut normal = vec![b'/'];
    for byte in kept.join(&b'/') {
        match needs_escape(byte) {
            true => normal.extend(format!("%{byte:02X}").bytes()),
            false => normal.push(byte),
        }
    }
    Some(normal)
}

/// The bytes that hyper takes as they are, though a URL may hold them only escaped.
fn needs_escape(byte: u8) -> bool {
    matches!(byte, b'"' | b'^' | b'{' | b'|' | b'}' | 0x80..)
}

fn is_slash(byte: u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

/// Decodes the escapes of the bytes that `wanted` picks.
fn unescape(mut path: &[u8], wanted: impl Fn(u8) -> bool) -> Vec<u8> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let mut decoded = Vec::with_capacity(path.len());
    while let [first, after @ ..] = path {
        if let [b'%', high, low, rest @ ..] = path
            && let Some(byte) =
                digit(*high).zip(digit(*low)).map(|(high, low)| (high << 4 | low) as u8)
            && wanted(byte)
        {
            decoded.push(byte);
            path = rest;
        } else {
            decoded.push(*first);
            path = after;
        }
    }
    decoded
}

#[cfg(test)]
mod tests {
    use super::*;

    const NORMALIZE: PathRules =
        PathRules { normalize: true, merge_slashes: false, escaped_slashes: EscapedSlashes::Keep };

    fn cleaned(target: &str, rules: PathRules) -> Option<String> {
        clean(target.parse().unwrap(), rules).ok().map(|target| target.to_string())
    }

    #[test]
    fn dot_segments_go_however_they_are_spelled() {
        for (target, expected) in [
            ("/public/../admin?next=/../x", "/admin?next=/../x"),
            ("/public/%2e%2E/admin", "/admin"),
            (r"/public\..\admin", "/admin"),
            ("/../../a/./b/..", "/a/"),
            ("/public/..;x/.;/admin;y", "/admin;y"),
            ("/%61dmin//x%2Fy%20", "/admin//x%2Fy%20"),
            ("/.well-known/...", "/.well-known/..."),
        ] {
            assert_eq!(cleaned(target, NORMALIZE).unwrap(), expected);
        }
        assert_eq!(cleaned("/a/../b", PathRules::default()).unwrap(), "/a/../b");
    }

    #[test]
    fn what_would_change_again_at_the_origin_is_refused() {
        assert_eq!(cleaned("/public/%%32%65%%32%65/admin", NORMALIZE), None);
        assert_eq!(cleaned("/admin%00.png", NORMALIZE), None);
    }

    #[test]
    fn escaped_slashes_are_decoded_before_the_rest() {
        let rules =
            |escaped_slashes| PathRules { escaped_slashes, merge_slashes: true, ..NORMALIZE };
        assert_eq!(cleaned("/a%2f..%5C%2Fb", rules(EscapedSlashes::Unescape)).unwrap(), "/b");
        assert_eq!(cleaned("/a%2Fb", rules(EscapedSlashes::Reject)), None);
        assert_eq!(cleaned("/a/..%%32%46b", rules(EscapedSlashes::Reject)), None);
    }

    #[test]
    fn a_clean_path_stays_as_it_is() {
        let pieces = ["/", "/", ".", "..", "%2e", "%", "2", "e", "\\", "a", "%2F", ";", "é", "{"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let tail: String = (0..rng.usize(..10)).map(|_| rng.choice(pieces).unwrap()).collect();
            if let Some(once) = cleaned(&format!("/{tail}"), NORMALIZE) {
                assert!(once.split('/').all(|segment| segment != ".."), "{tail}");
                assert_eq!(cleaned(&once, NORMALIZE).unwrap(), once, "{tail}");
            }
        }
    }
}
