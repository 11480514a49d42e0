//! Protocol buffers by hand, for traces that the library would not write.

pub fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value > 127 {
        bytes.push(value as u8 | 128);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

pub fn number(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

pub fn bytes(field: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&varint(field << 3 | 2), &varint(content.len() as u64), content].concat()
}

pub fn message(field: u64, fields: &[Vec<u8>]) -> Vec<u8> {
    bytes(field, fields.concat())
}

/// Where each packet of a whole trace ends.
pub fn packet_ends(trace: &[u8]) -> Vec<usize> {
    let (mut ends, mut at) = (Vec::new(), 0);
    while at < trace.len() {
        let digits = trace[at + 1..].iter().position(|byte| byte & 128 == 0).unwrap() + 1;
        let length = trace[at + 1..][..digits].iter().rev();
        at += 1 + digits + length.fold(0, |length, byte| length << 7 | usize::from(byte & 127));
        ends.push(at);
    }
    ends
}
