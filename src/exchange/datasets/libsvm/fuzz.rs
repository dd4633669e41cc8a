//! The LIBSVM parser against a slow and obvious one.

use super::{Dialect, parse};
use crate::exchange::files::blocks::Block;

/// A line's entries, if they are all valid.
fn entries(line: &str, base: u32) -> Option<Vec<(u32, f32)>> {
    let tokens = line.split_ascii_whitespace().skip(1).skip_while(|token| token.to_lowercase().starts_with("qid:"));
    let entry = |token: &str| {
        let (index, value) = token.split_once(':').unwrap_or((token, "1"));
        Some((u32::try_from(index.parse::<u64>().ok()?.checked_sub(base.into())?).ok()?, value.parse().ok()?))
    };
    let mut entries: Vec<(u32, f32)> = tokens.map(entry).collect::<Option<_>>()?;
    entries.sort_by_key(|(index, _)| *index);
    Some(entries)
}

#[test]
fn whatever_is_accepted_is_read_rightly() {
    let seeds: [&[u8]; 3] = [
        b"1:2 qid:7 3:0.5 1:4 # x\n0:1 qid:7\n1:1 qid:9 2\n",
        b"+1 1:-7e-3 20:1\t3:.5 \r\n\n-1 5 6\r\n",
        b"0,1 2:1\n 3:1\n",
    ];
    crate::fuzz::mutate(&seeds, |input| {
        let block = Block { text: input.to_vec(), first_line: 1 };
        for (base, multilabel) in [(0, false), (1, false), (0, true)] {
            let parsed = parse(&block, Dialect { base, multilabel });
            if parsed.fault.is_none() {
                parsed.rows.view().check().unwrap();
            }
            if parsed.fault.is_none() && !multilabel {
                let text = String::from_utf8_lossy(input);
                let lines = text.split(['\r', '\n']).map(|line| line.split('#').next().unwrap());
                let expected: Vec<_> = lines
                    .filter(|line| !line.trim_ascii().is_empty())
                    .map(|line| entries(line, base).unwrap())
                    .collect();
                let rows = parsed
                    .rows
                    .view()
                    .iter()
                    .map(|row| row.iter().map(|entry| (entry.index, entry.value)).collect::<Vec<_>>());
                // As text, so that NaN equals NaN.
                assert_eq!(format!("{:?}", rows.collect::<Vec<_>>()), format!("{expected:?}"));
            }
        }
    });
}
