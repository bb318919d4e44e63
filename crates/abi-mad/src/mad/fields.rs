//! Reading, writing and printing one field. A number that names none reads as zero.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use softverbs_ibmad::field::Field;

use crate::c;

/// The room that a line needs for its label.
pub const LABEL_COLUMN: c_int = 33;

pub fn field(number: c_int) -> Option<&'static Field> {
    Field::numbered(number.try_into().ok()?)
}

/// A field, and the attribute at `buffer + base` as far as that field goes.
unsafe fn locate<'a>(buffer: *mut u8, base: c_int, number: c_int) -> Option<(&'a Field, &'a [u8])> {
    let field = field(number).filter(|_| !buffer.is_null())?;
    // SAFETY: the buffer holds the field.
    Some((field, unsafe { c::bytes(buffer.offset(base as isize), field.end()) }.ok()?))
}

unsafe fn locate_mut<'a>(
    buffer: *mut u8,
    base: c_int,
    number: c_int,
) -> Option<(&'a Field, &'a mut [u8])> {
    let field = field(number).filter(|_| !buffer.is_null())?;
    // SAFETY: the buffer holds the field.
    Some((field, unsafe { c::bytes_mut(buffer.offset(base as isize), field.end()) }.ok()?))
}

/// A field, and a C value for it.
unsafe fn value<'a>(number: c_int, value: *const u8) -> Option<(&'a Field, &'a [u8])> {
    let field = field(number)?;
    // SAFETY: the value is of the field's type.
    Some((field, unsafe { c::bytes(value, field.value_size()) }.ok()?))
}

pub unsafe extern "C" fn mad_get_field(buffer: *mut u8, base: c_int, number: c_int) -> u32 {
    // SAFETY: the buffer holds the field.
    unsafe { locate(buffer, base, number) }.map_or(0, |(field, buffer)| field.get(buffer))
}

pub unsafe extern "C" fn mad_get_field64(buffer: *mut u8, base: c_int, number: c_int) -> u64 {
    // SAFETY: the buffer holds the field.
    unsafe { locate(buffer, base, number) }.map_or(0, |(field, buffer)| field.get64(buffer))
}

pub unsafe extern "C" fn mad_set_field(buffer: *mut u8, base: c_int, number: c_int, value: u32) {
    // SAFETY: the buffer holds the field.
    unsafe { mad_set_field64(buffer, base, number, value.into()) }
}

pub unsafe extern "C" fn mad_set_field64(buffer: *mut u8, base: c_int, number: c_int, value: u64) {
    // SAFETY: the buffer holds the field.
    if let Some((field, buffer)) = unsafe { locate_mut(buffer, base, number) } {
        field.set(buffer, value);
    }
}

pub unsafe extern "C" fn mad_get_array(buffer: *mut u8, base: c_int, number: c_int, to: *mut u8) {
    // SAFETY: the buffer holds the field, and the array is as long as that.
    unsafe {
        if let Some((field, buffer)) = locate(buffer, base, number).filter(|_| !to.is_null()) {
            ptr::copy(field.bytes(buffer).as_ptr(), to, field.size());
        }
    }
}

pub unsafe extern "C" fn mad_set_array(
    buffer: *mut u8,
    base: c_int,
    number: c_int,
    from: *const u8,
) {
    // SAFETY: the buffer holds the field, and the array is as long as that.
    unsafe {
        if let Some((field, buffer)) = locate_mut(buffer, base, number).filter(|_| !from.is_null())
        {
            ptr::copy(from, field.bytes_mut(buffer).as_mut_ptr(), field.size());
        }
    }
}

pub unsafe extern "C" fn mad_decode_field(buffer: *mut u8, number: c_int, to: *mut u8) {
    // SAFETY: the buffer holds the field, and the value is of its type.
    unsafe {
        if let Some((field, buffer)) = locate(buffer, 0, number)
            && let Ok(to) = c::bytes_mut(to, field.value_size())
        {
            field.decode(buffer, to);
        }
    }
}

pub unsafe extern "C" fn mad_encode_field(buffer: *mut u8, number: c_int, from: *const u8) {
    // SAFETY: the buffer holds the field, and the value is of its type.
    let found = unsafe { locate_mut(buffer, 0, number).zip(value(number, from)) };
    if let Some(((field, buffer), (_, value))) = found {
        field.encode(buffer, value);
    }
}

pub extern "C" fn mad_field_name(number: c_int) -> *const c_char {
    field(number).map_or(c"", Field::c_label).as_ptr()
}

pub unsafe extern "C" fn mad_dump_val(
    number: c_int,
    to: *mut c_char,
    size: c_int,
    from: *const u8,
) -> *mut c_char {
    // SAFETY: the value is of the field's type, and the buffer has `size` bytes.
    unsafe {
        value(number, from)
            .map_or(ptr::null_mut(), |(field, value)| c::put(to, size, field.text(value)))
    }
}

pub unsafe extern "C" fn mad_dump_field(
    number: c_int,
    to: *mut c_char,
    size: c_int,
    from: *const u8,
) -> *mut c_char {
    // SAFETY: the value is of the field's type, and the buffer has `size` bytes.
    unsafe {
        match value(number, from).filter(|_| size >= LABEL_COLUMN) {
            Some((field, value)) => c::put(to, size, field.line(field.label(), value)),
            None => ptr::null_mut(),
        }
    }
}

pub unsafe extern "C" fn mad_print_field(
    number: c_int,
    label: *const c_char,
    from: *const u8,
) -> c_int {
    // SAFETY: the value is of the field's type, and the label is null or a string.
    let (found, label) = unsafe { (value(number, from), c::string(label)) };
    let Some((field, value)) = found else { return -1 };
    let mut line = field.line(label.map_or(field.label(), CStr::to_bytes), value);
    line.push(b'\n');
    c::print(&line);
    line.len() as c_int
}
