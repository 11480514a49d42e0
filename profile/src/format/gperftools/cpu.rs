//! Reads what gperftools' `CPUPROFILE` writes.
//!
//! The file is made of the recording machine's words. The header is `0 3 0 MICROSECONDS 0`, each
//! sample is `COUNT DEPTH ADDRESS...`, and `0 1 0` ends them. The list of mappings follows as text.

use std::io::{self, BufRead, Read};

use super::stacks::Stacks;
use crate::Profile;
use crate::format::error::invalid_data;
use crate::format::limits::Input;
use crate::format::lines::for_each_line;

/// gperftools keeps 254 frames. Its own reader takes a depth above this for damage too.
const MAX_DEPTH: u64 = 1 << 16;

/// How the recording machine stores a word.
#[derive(Clone, Copy)]
pub(in crate::format) struct Words {
    bytes: usize,
    is_big_endian: bool,
}

impl Words {
    /// `None` unless `head` is the start of a CPU profile.
    pub fn of(head: &[u8]) -> Option<Self> {
        let all = [(8, false), (4, false), (8, true), (4, true)];
        all.into_iter().map(|(bytes, is_big_endian)| Self { bytes, is_big_endian }).find(|words| {
            let mut head = head;
            [0, 3, 0].into_iter().all(|word| words.read(&mut head).is_ok_and(|it| it == word))
        })
    }

    fn read(self, input: &mut impl Read) -> io::Result<u64> {
        let mut word = [0; 8];
        input.read_exact(&mut word[..self.bytes])?;
        if self.is_big_endian {
            word[..self.bytes].reverse();
        }
        Ok(u64::from_le_bytes(word))
    }
}

/// Reads a profile with the sample types `samples` and `cpu`.
pub(in crate::format) fn read(
    mut content: impl BufRead,
    words: Words,
    input: &Input,
) -> io::Result<Profile> {
    let damaged = || invalid_data("it is a damaged CPU profile of gperftools; record it again");
    let mut next = || words.read(&mut content);
    let [_, _, _, microseconds, _] = [next()?, next()?, next()?, next()?, next()?];
    let microseconds = u32::try_from(microseconds).ok().filter(|&it| it > 0).ok_or_else(damaged)?;
    let period = i64::from(microseconds) * 1000;

    let (mut stacks, mut addresses) = (Stacks::new(input), Vec::new());
    loop {
        let (count, depth) = (next()?, next()?);
        if depth > MAX_DEPTH {
            return Err(damaged());
        }
        addresses.clear();
        for _ in 0..depth {
            addresses.push(next()?);
        }
        match (count, &addresses[..]) {
            (0, [0]) => break,
            (0, _) | (_, []) => return Err(damaged()),
            // Some versions have the leaf both from the signal's context and from the unwinder.
            (_, [leaf, again, ..]) if leaf == again => drop(addresses.remove(1)),
            _ => {}
        }
        addresses[1..].iter_mut().for_each(|caller| *caller = caller.saturating_sub(1));
        stacks.add(&addresses, [count as f64])?;
    }
    let warning = for_each_line(content, |_, line| stacks.add_mapping(line.as_bytes()))?;

    let mut builder = Profile::builder();
    let kind = builder.add_kind("cpu", [("samples", "count"), ("cpu", "nanoseconds")]);
    let kind = kind.map_err(invalid_data)?;
    builder.set_period("cpu", "nanoseconds", period);
    stacks.finish(
        &mut builder,
        |_| false,
        |builder, stack, [count]| {
            let values = [count, count.saturating_mul(period)];
            builder.add_sample(kind, &values, stack, &[]).map_err(invalid_data)
        },
    )?;
    warning.map(|warning| builder.add_warning(warning));
    Ok(builder.build())
}
