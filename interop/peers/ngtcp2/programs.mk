# Builds ngtcp2's own example programs on GnuTLS, in a folder that `fetch` has filled. Upstream's
# build makes the hq-interop pair only with TLS libraries that Debian does not ship for QUIC.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
VPATH := $(HERE) source/examples source/third-party/urlparse source/third-party/http-parser

NGTCP2 := library/crypto/gnutls/libngtcp2_crypto_gnutls.a library/lib/libngtcp2.a
LDLIBS := $(NGTCP2) $(wildcard nghttp3/usr/lib/*/libnghttp3.a) -lgnutls -lev
CPPFLAGS := -DHAVE_CONFIG_H -DENABLE_EXAMPLE_GNUTLS -DWITH_EXAMPLE_GNUTLS \
    $(addprefix -I,library library/lib/includes nghttp3/usr/include) \
    $(addprefix -Isource/,lib/includes crypto/includes examples third-party third-party/urlparse)
CXXFLAGS := -std=c++20 -include $(HERE)no_gso.h
LDFLAGS := -Wl,--wrap=gnutls_anti_replay_init,--wrap=gnutls_session_ticket_send

COMMON := debug.o util.o util_gnutls.o shared.o tls_session_base_gnutls.o urlparse.o
CLIENT := $(COMMON) client_base.o tls_client_context_gnutls.o
SERVER := $(COMMON) server_base.o tls_server_context_gnutls.o http.o siphash.o http_parser.o \
    backdated_tickets.o
PROGRAMS := h3-client h3-server hq-client hq-server

.DELETE_ON_ERROR:
.PHONY: all
all: $(PROGRAMS)

h3-client: $(CLIENT) client.o tls_client_session_gnutls.o
h3-server: $(SERVER) server.o tls_server_session_gnutls.o
hq-client: $(CLIENT) h09client.o tls_client_session_gnutls.hq.o
hq-server: $(SERVER) h09server.o tls_server_session_gnutls.hq.o

$(PROGRAMS):
	$(CXX) $(LDFLAGS) -o $@ $^ $(LDLIBS)

%.o: %.cc library/built
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) -c -o $@ $<

%.hq.o: %.cc library/built
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) -include $(HERE)hq_alpn.h -c -o $@ $<

%.o: %.c library/built
	$(CC) $(CPPFLAGS) -c -o $@ $<

library/built:
	cmake -S source -B library -G 'Unix Makefiles' -DCMAKE_BUILD_TYPE=Debug -DBUILD_TESTING=OFF \
	    -DENABLE_GNUTLS=ON -DENABLE_OPENSSL=OFF -DENABLE_SHARED_LIB=OFF
	$(MAKE) -C library ngtcp2_static ngtcp2_crypto_gnutls_static
	touch $@
