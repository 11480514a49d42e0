//! Runs the program that encodes a line table. gimli's runner can only start at a sequence that it has
//! parsed itself, and the index has just the offsets.

use gimli::{LineProgramHeader, Reader as _};

use super::reader::Reader;

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub address: u64,
    pub file: u64,
    pub line: u64,
}

/// Calls `visit` for each row of the sequence at the start of `program`, and moves past it. The last
/// row's address is the end of the sequence's code.
pub(super) fn run_sequence(
    header: &LineProgramHeader<Reader<'_>>,
    program: &mut Reader<'_>,
    mut visit: impl FnMut(Row),
) -> gimli::Result<()> {
    let (base, range) = (header.opcode_base(), header.line_range());
    let step = u64::from(header.minimum_instruction_length());
    let mut row = Row { address: 0, file: 1, line: 1 };
    // Set from an address that the linker has discarded, up to the next address.
    let mut is_discarded = false;
    while !program.is_empty() {
        let (mut advance, mut has_row, mut is_last) = (0, false, false);
        match gimli::DwLns(program.read_u8()?) {
            gimli::DwLns(0) => {
                let length = program.read_uleb128()?.try_into().unwrap_or(usize::MAX);
                let mut operands = program.split(length)?;
                match gimli::DwLne(operands.read_u8()?) {
                    gimli::DW_LNE_end_sequence => (has_row, is_last) = (true, true),
                    gimli::DW_LNE_set_address => {
                        let address = operands.read_address(header.address_size())?;
                        let largest = u64::MAX >> (64 - 8 * u32::from(header.address_size()));
                        is_discarded = address < row.address || address >= largest - 1;
                        if !is_discarded {
                            row.address = address;
                        }
                    }
                    _ => {}
                }
            }
            gimli::DwLns(special) if special >= base => {
                let lines = i64::from(header.line_base()) + i64::from((special - base) % range);
                row.line = row.line.saturating_add_signed(lines);
                (advance, has_row) = (step * u64::from((special - base) / range), true);
            }
            gimli::DW_LNS_copy => has_row = true,
            gimli::DW_LNS_advance_pc => advance = step.wrapping_mul(program.read_uleb128()?),
            gimli::DW_LNS_const_add_pc => advance = step * u64::from((255 - base) / range),
            gimli::DW_LNS_fixed_advance_pc => advance = program.read_u16()?.into(),
            gimli::DW_LNS_set_file => row.file = program.read_uleb128()?,
            gimli::DW_LNS_advance_line => {
                row.line = row.line.saturating_add_signed(program.read_sleb128()?);
            }
            gimli::DW_LNS_set_column | gimli::DW_LNS_set_isa => program.skip_leb128()?,
            gimli::DW_LNS_negate_stmt
            | gimli::DW_LNS_set_basic_block
            | gimli::DW_LNS_set_prologue_end
            | gimli::DW_LNS_set_epilogue_begin => {}
            gimli::DwLns(unknown) => {
                let mut counts = *header.standard_opcode_lengths();
                counts.skip(usize::from(unknown) - 1)?;
                (0..counts.read_u8()?).try_for_each(|_| program.skip_leb128())?;
            }
        }
        if !is_discarded {
            row.address = row.address.checked_add(advance).ok_or(gimli::Error::AddressOverflow)?;
            if has_row {
                visit(row);
            }
        }
        if is_last {
            break;
        }
    }
    Ok(())
}
