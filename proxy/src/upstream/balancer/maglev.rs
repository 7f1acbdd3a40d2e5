//! Maglev's lookup table (Eisenbud et al., NSDI 2016). A hash leads to the same host as in Envoy.

use xxhash_rust::xxh64::xxh64;

use super::chooser::Claim;

const FREE: u32 = u32::MAX;

pub(super) struct Table(Vec<u32>);

/// A host's walk over the table, which visits every slot because the size is a prime.
struct Walk {
    host: u32,
    share: f64,
    slot: u64,
    step: u64,
    /// It takes its next slot in the round in which its share has added up to this.
    due: f64,
}

impl Table {
    /// `claims` is not empty.
    pub(super) fn new(mut claims: Vec<Claim<'_>>, size: u64) -> Self {
        claims.sort_by_key(|claim| claim.key);
        let heaviest = claims.iter().map(|claim| claim.share).fold(0.0, f64::max);
        let walks = claims.iter().map(|&Claim { host, key, share }| Walk {
            host: host as u32,
            share,
            slot: xxh64(key.as_bytes(), 0) % size,
            step: xxh64(key.as_bytes(), 1) % (size - 1) + 1,
            due: 0.0,
        });
        let mut walks: Vec<_> = walks.collect();
        let (mut slots, mut free, mut round) = (vec![FREE; size as usize], size, 0.0);
        while free > 0 {
            round += 1.0;
            for walk in &mut walks {
                if free > 0 && round * walk.share >= walk.due {
                    walk.due += heaviest;
                    walk.take_next(&mut slots);
                    free -= 1;
                }
            }
        }
        Self(slots)
    }

    pub(super) fn owner(&self, hash: u64) -> Option<usize> {
        let slot = hash.checked_rem(self.0.len() as u64)?;
        self.0.get(slot as usize).map(|host| *host as usize)
    }
}

impl Walk {
    fn take_next(&mut self, slots: &mut [u32]) {
        let size = slots.len() as u64;
        while let Some(slot) = slots.get_mut(self.slot as usize) {
            if *slot == FREE {
                *slot = self.host;
                return;
            }
            self.slot = (self.slot + self.step) % size;
        }
    }
}
