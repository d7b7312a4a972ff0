// Without this name ngtcp2's programs send each datagram alone, as a link emulator needs.
#include <netinet/udp.h>
#undef UDP_SEGMENT
