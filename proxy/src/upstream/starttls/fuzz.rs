//! Properties of whatever an origin says before TLS.

use super::{postgres_consent, smtp::Reply};

pub(crate) fn smtp_reply(received: &[u8]) {
    assert_eq!(postgres_consent(received).is_ok(), received == b"S");
    let shown = match Reply::read(received) {
        Ok(None) => return,
        Ok(Some(reply)) => {
            let own = received.split_at(reply.length).0;
            assert_eq!(Reply::read(own.split_at(own.len() - 1).0), Ok(None));
            assert_eq!(Reply::read(own).ok().flatten().as_ref(), Some(&reply));
            let has_word = own.windows(8).any(|word| word.eq_ignore_ascii_case(b"STARTTLS"));
            assert!(has_word || !reply.offers_starttls);
            reply.first_line
        }
        Err(why) => why,
    };
    assert!(shown.bytes().all(|byte| matches!(byte, 32..=126)), "{shown:?}");
}
