// All of tutti's API for the host. It needs no GPU compiler and includes no vendor header.
#pragma once

#include "tutti/communicator.hpp"
#include "tutti/dtype.hpp"
#include "tutti/error.hpp"
#include "tutti/options.hpp"
#include "tutti/resources.hpp"
#include "tutti/stream.hpp"
#include "tutti/transfer.hpp"
