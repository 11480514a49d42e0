//! The system's Lua, compiling and running `script.lua` in a new state. Its code is C, in a library
//! that `dlopen` loads.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use super::{Pass, allocator};

type State = *mut c_void;
type Allocate = unsafe extern "C" fn(*mut c_void, *mut c_void, usize, usize) -> *mut c_void;

unsafe extern "C" fn allocate(
    _: *mut c_void,
    block: *mut c_void,
    _: usize,
    size: usize,
) -> *mut c_void {
    if size == 0 {
        // SAFETY: Lua passes null, or a block from the call below.
        unsafe { libc::free(block) };
        return null_mut();
    }
    allocator::call_hook();
    // SAFETY: as above.
    unsafe { libc::realloc(block, size) }
}

pub fn prepare() -> Pass {
    // SAFETY: the name ends with a zero.
    let library = unsafe { libc::dlopen(c"liblua5.4.so.0".as_ptr(), libc::RTLD_NOW) };
    assert!(!library.is_null(), "this needs liblua5.4.so.0: install Debian's liblua5.4-0");
    macro_rules! find {
        ($name:literal: fn $($signature:tt)*) => {
            // SAFETY: lua.h, lauxlib.h or lualib.h declares the function with this signature.
            unsafe {
                type Function = Option<unsafe extern "C" fn $($signature)*>;
                std::mem::transmute::<*mut c_void, Function>(libc::dlsym(library, $name.as_ptr()))
            }
            .unwrap()
        };
    }
    let new_state = find!(c"lua_newstate": fn(Allocate, *mut c_void) -> State);
    let open_libraries = find!(c"luaL_openlibs": fn(State));
    let load = find!(c"luaL_loadstring": fn(State, *const c_char) -> c_int);
    let call = find!(c"lua_pcallk": fn(State, c_int, c_int, c_int, isize, *mut c_void) -> c_int);
    let text = find!(c"lua_tolstring": fn(State, c_int, *mut usize) -> *const c_char);
    let close = find!(c"lua_close": fn(State));
    let script = concat!(include_str!("script.lua"), "\0").as_ptr().cast();
    // SAFETY: the state is used between `new_state` and `close`, the script ends with a zero, and
    // its errors are strings.
    Box::new(move || unsafe {
        let state = new_state(allocate, null_mut());
        open_libraries(state);
        if load(state, script) != 0 || call(state, 0, 0, 0, 0, null_mut()) != 0 {
            panic!("{:?}", CStr::from_ptr(text(state, -1, null_mut())));
        }
        close(state);
    })
}
