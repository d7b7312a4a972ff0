// The GnuTLS sessions of ngtcp2's programs ask for h3 whichever program they are part of.
#include "shared.h"
#define H3_ALPN_V1 HQ_ALPN_V1
