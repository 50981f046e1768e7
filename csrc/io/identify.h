// Passing a file to the PNG parser if it has that signature, and else to the JPEG parser.
#pragma once

#include "torchdali.h"

namespace td {

// Sets `file`'s format, layout and all that its header tells.
void identify(const uint8_t* data, int64_t size, TdFile& file);

}  // namespace td
