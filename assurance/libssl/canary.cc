// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// Makes libssl commit the fault that its argument names, to show that the
// sanitized build would report it. Any other argument does nothing wrong.

#include <openssl/hqrt.h>

#include <string_view>
#include <vector>

#include "ssl/internal.h"

int main(int argc, char **argv) {
  const std::string_view fault = argc > 1 ? argv[1] : "";
  std::vector<char> memory(sizeof(SSL_HQRT_CONFIG) + 1);
  char *config = memory.data();
  if (fault == "overflow") {
    config += alignof(SSL_HQRT_CONFIG);
  } else if (fault == "misalignment") {
    config += 1;
  } else if (fault == "assertion") {
    bssl::reconstruct_seqnum(0, /*seq_mask=*/1, 0);
  } else if (fault == "leak") {
    // Several, since a pointer to the last may linger in a register.
    for (int i = 0; i < 8; i++) {
      SSL_CTX_new(TLS_method());
    }
  }
  SSL_HQRT_CONFIG_init(reinterpret_cast<SSL_HQRT_CONFIG *>(config));
  return 0;
}
