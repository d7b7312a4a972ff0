// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// Reads a fuzzer's input, and reads and rewrites handshake messages. None of
// this goes through the parsers under test.

#ifndef HQRT_FUZZ_BYTES_H
#define HQRT_FUZZ_BYTES_H

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <utility>
#include <vector>

#define REQUIRE(condition)                                                 \
  do {                                                                     \
    if (!(condition)) {                                                    \
      fprintf(stderr, "%s:%d: broken invariant: %s\n", __FILE__, __LINE__, \
              #condition);                                                 \
      abort();                                                             \
    }                                                                      \
  } while (0)

using Bytes = std::vector<uint8_t>;

inline Bytes operator+(Bytes left, const Bytes &right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

inline Bytes BigEndian(uint64_t value, size_t len) {
  Bytes out(len);
  for (size_t i = len; i-- > 0; value >>= 8) {
    out[i] = static_cast<uint8_t>(value);
  }
  return out;
}

inline Bytes Prefixed(const Bytes &body, size_t prefix_len = 2) {
  return BigEndian(body.size(), prefix_len) + body;
}

inline bool Contains(const Bytes &whole, const Bytes &part) {
  return std::search(whole.begin(), whole.end(), part.begin(), part.end()) !=
         whole.end();
}

// A Reader never fails: past its end, it gives zeros and short strings.
class Reader {
 public:
  explicit Reader(Bytes bytes) : bytes_(std::move(bytes)) {}

  bool empty() const { return at_ == bytes_.size(); }
  size_t position() const { return at_; }

  Bytes Take(size_t len) {
    const auto start = bytes_.begin() + at_;
    len = std::min(len, bytes_.size() - at_);
    at_ += len;
    return Bytes(start, start + len);
  }

  uint64_t Number(size_t len = 1) {
    uint64_t value = 0;
    while (len-- > 0) {
      value = value << 8 | (empty() ? 0 : bytes_[at_++]);
    }
    return value;
  }

  Bytes Field(size_t prefix_len = 2) { return Take(Number(prefix_len)); }
  Bytes Rest() { return Take(bytes_.size()); }

  template <typename T, size_t N>
  const T &OneOf(const T (&choices)[N]) {
    return choices[Number() % N];
  }

 private:
  Bytes bytes_;
  size_t at_ = 0;
};

// Entries is a list of extensions or of key shares.
using Entries = std::vector<std::pair<uint16_t, Bytes>>;

inline Entries ReadEntries(Bytes list) {
  Entries entries;
  for (Reader reader(std::move(list)); !reader.empty();) {
    const uint16_t code = reader.Number(2);
    entries.emplace_back(code, reader.Field());
  }
  return entries;
}

// A Message is a handshake message that ends in extensions.
struct Message {
  enum Type : uint8_t {
    kClientHello = 1,
    kServerHello = 2,
    kNewSessionTicket = 4,
    kEncryptedExtensions = 8,
  };

  // `body` must be honest. A ClientHello must not be one of DTLS.
  Message(uint8_t message_type, const Bytes &body) : type(message_type) {
    Reader reader(body);
    if (type == kClientHello) {
      reader.Take(34), reader.Field(1), reader.Field(2), reader.Field(1);
    } else if (type == kServerHello) {
      reader.Take(34), reader.Field(1), reader.Take(3);
    } else if (type == kNewSessionTicket) {
      reader.Take(8), reader.Field(1), reader.Field(2);
    }
    head.assign(body.begin(), body.begin() + reader.position());
    extensions = ReadEntries(reader.Field());
  }

  std::optional<Bytes> Get(uint16_t code) const {
    for (const auto &[found, body] : extensions) {
      if (found == code) {
        return body;
      }
    }
    return std::nullopt;
  }

  // Set replaces, adds or removes an extension.
  void Set(uint16_t code, const std::optional<Bytes> &body) {
    auto at = std::find_if(extensions.begin(), extensions.end(),
                           [&](const auto &old) { return old.first == code; });
    at = at == extensions.end() ? extensions.begin() : extensions.erase(at);
    if (body) {
      extensions.emplace(at, code, *body);
    }
  }

  Bytes Body() const {
    Bytes block;
    for (const auto &[code, body] : extensions) {
      block = std::move(block) + BigEndian(code, 2) + Prefixed(body);
    }
    return head + Prefixed(block);
  }

  uint8_t type;
  Bytes head;
  Entries extensions;
};

#endif  // HQRT_FUZZ_BYTES_H
