/* All of Rota's C API. Each layer's header may also be included alone. */
#ifndef ROTA_ROTA_H
#define ROTA_ROTA_H

#include "base.h"
#include "batch.h"
#include "batcher.h"
#include "cpus.h"
#include "driver.h"
#include "instance.h"
#include "kernel.h"
#include "params.h"
#include "pool.h"
#include "program.h"
#include "realtime.h"
#include "resident.h"
#include "session.h"
#include "show.h"
#include "submit.h"
#include "tensor.h"
#include "timeline.h"
#include "typed.h"

#endif
