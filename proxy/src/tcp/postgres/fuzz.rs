//! Properties of whatever opens a PostgreSQL session.

use super::{MOST_BYTES, packet_length, withhold_channel_binding};

pub(crate) fn postgres_answer(sent: &[u8]) {
    assert!(packet_length(sent).ok().flatten().is_none_or(|length| length <= sent.len()));

    let mut whole = sent.to_vec();
    let is_settled = withhold_channel_binding(&mut whole);
    assert!(is_settled || sent.len() < MOST_BYTES + 5, "too much is held");
    assert!(whole == sent || sent.windows(6).any(|word| word == b"-PLUS\0"));

    let (mut pieces, mut answer) = (sent.chunks(sent.len() / 5 + 1), Vec::new());
    while !withhold_channel_binding(&mut answer)
        && let Some(piece) = pieces.next()
    {
        answer.extend(piece);
    }
    answer.extend(pieces.flatten());
    assert_eq!(answer, whole, "a split changes the answer");

    withhold_channel_binding(&mut answer);
    assert_eq!(answer, whole, "an offer of channel binding was left");
}
