//! Parses the lines that `perf script` prints. `-F` can leave out any field.
//!
//! ```text
//! my worker 1200/1207 [003] 812.250000:     250000 cpu-clock:u:
//!                     11b5 parse+0xc (/usr/bin/app)
//!   parse.c:8
//! ```
//!
//! These are a sample's header, a frame of its call chain, and that frame's source line. Without call
//! chains, the only frame ends the header. Names may have spaces and digits, so where a word alone is
//! ambiguous, the width to which perf has padded it decides.

/// An address is padded to 16 columns after a space, and no other field is as wide.
const ADDRESS_WIDTH: usize = 17;

/// A period is padded to this width, and a thread's ID to less.
const PERIOD_WIDTH: usize = 10;

/// A header's fields are among this many words: a name has at most 15 bytes.
const HEADER_WORDS: usize = 16;

#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    /// Where it ends in the line.
    end: usize,
    /// Its length with the white space before it.
    width: usize,
}

impl Word<'_> {
    fn start(&self) -> usize {
        self.end - self.text.len()
    }

    fn is_padded_address(&self) -> bool {
        self.width >= ADDRESS_WIDTH && is_address(self.text)
    }
}

fn words(line: &str) -> impl Iterator<Item = Word<'_>> {
    line.split_ascii_whitespace().scan(0, move |last_end, text| {
        let end = text.as_ptr().addr() - line.as_ptr().addr() + text.len();
        Some(Word { text, end, width: end - std::mem::replace(last_end, end) })
    })
}

fn is_address(word: &str) -> bool {
    (1..=16).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn number<T: std::str::FromStr>(word: &str) -> Option<T> {
    word.parse().ok().filter(|_| !word.starts_with('+'))
}

/// Parses `812.250000:` into nanoseconds.
fn time(word: &str) -> Option<u64> {
    let (seconds, fraction) = word.strip_suffix(':')?.split_once('.')?;
    let scale = 10u64.pow(9u32.checked_sub(fraction.len().try_into().ok()?)?);
    let whole = number::<u64>(seconds)?.checked_mul(1_000_000_000)?;
    whole.checked_add(number::<u64>(fraction)? * scale)
}

/// Parses `1207` or `1200/1207` into the process's and the thread's ID. perf prints -1 for none.
fn ids(word: &str) -> Option<[Option<u32>; 2]> {
    let id = |text| if text == "-1" { Some(None) } else { number(text).map(Some) };
    Some(match word.split_once('/') {
        Some((process, thread)) => [id(process)?, id(thread)?],
        None => [None, id(word)?],
    })
}

fn cpu(word: &str) -> Option<Option<u32>> {
    let inside = word.strip_prefix('[')?.strip_suffix(']')?;
    number::<i32>(inside).map(|cpu| cpu.try_into().ok())
}

/// The first line of a sample.
#[derive(Default, Debug, PartialEq)]
pub(super) struct Header<'a> {
    pub name: &'a str,
    pub has_ids: bool,
    pub process: Option<u32>,
    pub thread: Option<u32>,
    pub cpu: Option<u32>,
    pub time: Option<u64>,
    pub period: Option<u64>,
    pub event: &'a str,
    /// The sample's only frame, if there are no call chains.
    pub frame: Option<&'a str>,
}

impl<'a> Header<'a> {
    /// Any text is some header. Unless `may_have_ids`, a number after the name is a part of it.
    pub fn parse(line: &'a str, may_have_ids: bool) -> Self {
        let mut header = Self::default();
        // With `-F +addr`, the address of the data comes before that of the code.
        let mut frame_start =
            words(line).filter(Word::is_padded_address).last().map(|it| it.start());
        let is_in_header = |word: &Word<'_>| frame_start.is_none_or(|start| word.end <= start);
        let all = Vec::from_iter(words(line).take_while(is_in_header).take(HEADER_WORDS));
        let is_event = |word: &Word<'_>| word.text.ends_with(':');

        let mut task = &all[..];
        if let Some(at) = all.iter().position(|word| time(word.text).is_some()) {
            let mut rest;
            (task, rest, header.time) = (&all[..at], &all[at + 1..], time(all[at].text));
            if let [period, others @ ..] = rest
                && !period.is_padded_address()
                && let Some(period) = number(period.text)
            {
                (header.period, rest) = (Some(period), others);
            }
            if let [event, others @ ..] = rest
                && is_event(event)
            {
                (header.event, rest) = (event.text, others);
            }
            // Text that has lost its padding.
            let first = rest.first().filter(|word| is_address(word.text) && line.ends_with(')'));
            frame_start = frame_start.or(first.map(Word::start));
        } else {
            // A name such as `nginx: worker` has a colon too, but follows no number.
            let follows_field = |at: usize| {
                at > 0 && ids(all[at - 1].text).is_some() | cpu(all[at - 1].text).is_some()
            };
            let is_placed = |&at: &usize| at + 1 == all.len() || follows_field(at);
            if let Some(at) = (0..all.len()).filter(is_placed).find(|&at| is_event(&all[at])) {
                (task, header.event) = (&all[..at], all[at].text);
            }
            if let [others @ .., period] = task
                && period.width >= PERIOD_WIDTH
                && let Some(period) = number(period.text)
            {
                (header.period, task) = (Some(period), others);
            }
        }
        header.event = header.event.strip_suffix(':').unwrap_or_default();
        header.frame = frame_start.map(|start| &line[start..]);
        header.parse_task(line, task, may_have_ids);
        header
    }

    /// Parses `NAME IDS [CPU] MODE` from its end.
    fn parse_task(&mut self, line: &'a str, mut task: &[Word<'_>], may_have_ids: bool) {
        if let [.., before, mode] = task
            && mode.text.chars().all(|letter| "KUHGgMESp".contains(letter))
            && (cpu(before.text).is_some() || ids(before.text).is_some())
        {
            task = &task[..task.len() - 1];
        }
        if let [others @ .., last] = task
            && let Some(cpu) = cpu(last.text)
        {
            (self.cpu, task) = (cpu, others);
        }
        if let ([others @ .., last], true) = (task, may_have_ids)
            && let Some([process, thread]) = ids(last.text)
        {
            (self.process, self.thread, self.has_ids, task) = (process, thread, true, others);
        }
        self.name = task.last().map_or("", |last| line[..last.end].trim_start());
    }
}

/// One frame. What perf has not printed is empty.
#[derive(Debug, PartialEq)]
pub(super) struct Frame<'a> {
    pub address: &'a str,
    pub symbol: &'a str,
    /// The program or library, which perf does not print for a function that was inlined.
    pub file: &'a str,
    pub is_inlined: bool,
}

impl<'a> Frame<'a> {
    /// Parses `ADDRESS SYMBOL+OFFSET (FILE)`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim_ascii();
        let (address, rest) = text.split_at(text.find(' ').unwrap_or(text.len()));
        let (symbol, file) = split_file(rest).unwrap_or((rest, ""));
        let (symbol, is_inlined) = (without_offset(symbol.trim_ascii()), file == "inlined");
        let file = if is_inlined { "" } else { without_offset(file) };
        is_address(address).then_some(Self { address, symbol, file, is_inlined })
    }
}

/// Both a symbol and a path may have parentheses of their own.
fn split_file(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_suffix(')')?;
    let is_file = |file: &str| file.starts_with(['/', '[']) || file == "inlined";
    let mut splits = inside.rmatch_indices(" (").map(|(at, _)| (&inside[..at], &inside[at + 2..]));
    splits.clone().find(|(_, file)| is_file(file)).or_else(|| {
        // After an offset, anything is a file.
        splits.next().filter(|(symbol, _)| without_offset(symbol) != *symbol)
    })
}

fn without_offset(text: &str) -> &str {
    let rest = text.trim_end_matches(|it: char| it.is_ascii_hexdigit());
    rest.strip_suffix("+0x").unwrap_or(text)
}

/// What `-F +srcline` prints under a frame.
#[derive(Debug, PartialEq)]
pub(super) struct SourceLine<'a> {
    /// The file and the line, if perf knows them.
    pub place: Option<(&'a str, i64)>,
    pub is_inlined: bool,
}

impl<'a> SourceLine<'a> {
    /// Parses `  FILE:LINE`, or `  LIBRARY[ADDRESS]`. Either may end in `(inlined)`.
    pub fn parse(line: &'a str) -> Option<Self> {
        let text = line.strip_prefix("  ").filter(|text| !text.starts_with(' '))?;
        if words(line).any(|word| word.is_padded_address() || time(word.text).is_some()) {
            return None;
        }
        let (text, is_inlined) =
            text.strip_suffix(" (inlined)").map_or((text, false), |it| (it, true));
        let place = text.rsplit_once(':').and_then(|(file, line)| Some((file, number(line)?)));
        Some(Self { place: place.filter(|&(_, line)| line > 0), is_inlined })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_understood_whichever_fields_it_has() {
        for (line, expected) in [
            (
                "my worker 1 23923  12.5:     250000 cpu-clock:u:",
                "my worker 1|-/23923|250000|cpu-clock:u|",
            ),
            ("nginx: worker     7/8     [003] U  1.000001: cycles:", "nginx: worker|7/8|-|cycles|"),
            ("nginx: worker     8       1000 cycles:", "nginx: worker|-/8|1000|cycles|"),
            (
                "              dd    91  1.5:       1000            401136 f",
                "dd|-/91|1000||401136 f",
            ),
            ("              dd    91  1.5:            401136 f", "dd|-/91|-||401136 f"),
            ("a 91 1.5: 7 cycles: 4005d0 f+0x1 (/a)", "a|-/91|7|cycles|4005d0 f+0x1 (/a)"),
            (
                "sleep    24 [000] 2.5: sched:sched_switch: a=1 b: 2",
                "sleep|-/24|-|sched:sched_switch|",
            ),
            (":-1    -1 [001] 2.5:          1 cycles:", ":-1|-/-|1|cycles|"),
        ] {
            let Header { name, process, thread, period, event, frame, .. } =
                Header::parse(line, true);
            let [process, thread, period] = [process.map(u64::from), thread.map(u64::from), period]
                .map(|number| number.map_or("-".into(), |it| it.to_string()));
            let frame = frame.unwrap_or_default();
            assert_eq!(format!("{name}|{process}/{thread}|{period}|{event}|{frame}"), expected);
        }
    }

    #[test]
    fn a_frame_may_have_parentheses_in_its_symbol_and_its_file() {
        for (text, symbol, file) in [
            (
                "\t 1a f(int (*)(char)) const+0x1f (/a (b)/c (deleted))",
                "f(int (*)(char)) const",
                "/a (b)/c (deleted)",
            ),
            ("1a (anonymous namespace)::f", "(anonymous namespace)::f", ""),
            ("1a run (lambda)", "run (lambda)", ""),
            ("1a (/lib/c.so+0x1a)", "", "/lib/c.so"),
            ("1a f+0x2 (app)", "f", "app"),
            ("1a", "", ""),
        ] {
            assert_eq!(
                Frame::parse(text),
                Some(Frame { address: "1a", symbol, file, is_inlined: false })
            );
        }
    }
}
