#pragma once

#include "torchdali.h"

namespace td {

// Sets `file`'s layout, size, width, height, has_app1 and room from the encoded bytes.
//
// The hardware engines report success on streams that they decode wrongly, so this names a chroma
// layout only for an ordinary, well-formed baseline file.
void inspect(const uint8_t* data, int64_t size, TdFile& file);

}  // namespace td
