//! Protocol buffers by hand, for files that no writer of ours would make.

pub fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

pub fn field(number: u64, content: &[u8]) -> Vec<u8> {
    [&varint(number << 3 | 2), &varint(content.len() as u64), content].concat()
}

pub fn numbers(fields: &[(u64, u64)]) -> Vec<u8> {
    fields
        .iter()
        .flat_map(|&(number, value)| [varint(number << 3), varint(value)].concat())
        .collect()
}

/// A valid file with location 1 in function `f`, followed by `more`.
pub fn file(more: &[Vec<u8>]) -> Vec<u8> {
    let strings = ["", "samples", "count", "f"].map(|text| field(6, text.as_bytes())).concat();
    let function = field(5, &numbers(&[(1, 1), (2, 3)]));
    [field(1, &numbers(&[(1, 1), (2, 2)])), strings, function, location(1, 1), more.concat()]
        .concat()
}

pub fn location(id: u64, function: u64) -> Vec<u8> {
    field(4, &[numbers(&[(1, id)]), field(4, &numbers(&[(1, function)]))].concat())
}
