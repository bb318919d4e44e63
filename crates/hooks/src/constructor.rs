//! All that is done when the library is loaded.

use softverbs_os::settings::environ::{self, Environ};

use crate::heap;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    // SAFETY: the program has not begun, or is inside `dlopen`. Later, the variables may be gone.
    environ::remember(unsafe { Environ::current() });
    heap::find_free();
}
