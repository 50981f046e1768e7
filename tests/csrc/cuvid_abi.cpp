// Compiles only if our declarations of NVDEC agree with NVIDIA's, as FFmpeg distributes them.
#include <ffnvcodec/dynlink_cuda.h>
#include <ffnvcodec/dynlink_nvcuvid.h>

#include <cstddef>
#include <type_traits>

#include "torchdali.h"
#include "video/cuvid_api.h"

using namespace td::cuvid;

static_assert(int{TD_H264} == cudaVideoCodec_H264 && int{TD_HEVC} == cudaVideoCodec_HEVC);
static_assert(int{TD_VP9} == cudaVideoCodec_VP9 && kChroma420 == cudaVideoChromaFormat_420);
static_assert(kSurfaceNv12 == cudaVideoSurfaceFormat_NV12);
static_assert(kSurfaceP016 == cudaVideoSurfaceFormat_P016);
static_assert(kPreferEngines == cudaVideoCreate_PreferCUVID);
static_assert(kEndOfPicture == CUVID_PKT_ENDOFPICTURE && kEndOfStream == CUVID_PKT_ENDOFSTREAM);
static_assert(kInProgress == cuvidDecodeStatus_InProgress && kError == cuvidDecodeStatus_Error);
static_assert(kConcealed == cuvidDecodeStatus_Error_Concealed);

static_assert(sizeof(Caps) == sizeof(CUVIDDECODECAPS));
static_assert(sizeof(CreateInfo) == sizeof(CUVIDDECODECREATEINFO));
static_assert(sizeof(ReconfigureInfo) == sizeof(CUVIDRECONFIGUREDECODERINFO));
static_assert(sizeof(MapInfo) == sizeof(CUVIDPROCPARAMS));
static_assert(sizeof(Status) == sizeof(CUVIDGETDECODESTATUS));
static_assert(sizeof(Packet) == sizeof(CUVIDSOURCEDATAPACKET));
static_assert(sizeof(ParserInfo) == sizeof(CUVIDPARSERPARAMS));

#define TD_FIELD(Ours, ours, Theirs, theirs)                      \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                sizeof(Ours::ours) == sizeof(Theirs::theirs));
TD_FIELD(Caps, depth_minus_8, CUVIDDECODECAPS, nBitDepthMinus8)
TD_FIELD(Caps, engines, CUVIDDECODECAPS, nNumNVDECs)
TD_FIELD(Caps, max_macroblocks, CUVIDDECODECAPS, nMaxMBCount)
TD_FIELD(Caps, min_height, CUVIDDECODECAPS, nMinHeight)
TD_FIELD(CreateInfo, chroma, CUVIDDECODECREATEINFO, ChromaFormat)
TD_FIELD(CreateInfo, max_height, CUVIDDECODECREATEINFO, ulMaxHeight)
TD_FIELD(CreateInfo, source, CUVIDDECODECREATEINFO, display_area)
TD_FIELD(CreateInfo, surface_format, CUVIDDECODECREATEINFO, OutputFormat)
TD_FIELD(CreateInfo, output_surfaces, CUVIDDECODECREATEINFO, ulNumOutputSurfaces)
TD_FIELD(ReconfigureInfo, surfaces, CUVIDRECONFIGUREDECODERINFO, ulNumDecodeSurfaces)
TD_FIELD(ReconfigureInfo, source, CUVIDRECONFIGUREDECODERINFO, display_area)
TD_FIELD(MapInfo, stream, CUVIDPROCPARAMS, output_stream)
TD_FIELD(Sequence, surfaces, CUVIDEOFORMAT, min_num_decode_surfaces)
TD_FIELD(Sequence, shown, CUVIDEOFORMAT, display_area)
TD_FIELD(Sequence, chroma, CUVIDEOFORMAT, chroma_format)
TD_FIELD(Picture, surface, CUVIDPICPARAMS, CurrPicIdx)
TD_FIELD(Picture, is_field, CUVIDPICPARAMS, field_pic_flag)
TD_FIELD(Shown, surface, CUVIDPARSERDISPINFO, picture_index)
TD_FIELD(Packet, data, CUVIDSOURCEDATAPACKET, payload)
TD_FIELD(ParserInfo, user, CUVIDPARSERPARAMS, pUserData)
TD_FIELD(ParserInfo, on_shown, CUVIDPARSERPARAMS, pfnDisplayPicture)

template <class... Ours, class... Theirs>
constexpr bool alike(int (*)(Ours...), CUresult (*)(Theirs...)) {
  return ((sizeof(Ours) == sizeof(Theirs)) && ...) &&
         ((std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>) && ...);
}

#define TD_COMPARE(name, ...) \
  static_assert(alike(decltype(Api::name){}, static_cast<tcuvid##name*>(nullptr)));
TD_CUVID_FUNCTIONS(TD_COMPARE)
