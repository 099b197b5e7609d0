/* Finds a card, or says why it cannot be used. */
#ifndef YD__CUDA_RUNTIME_CARD_CUH
#define YD__CUDA_RUNTIME_CARD_CUH

#include "cuda/runtime/device.cuh"

/* Makes the card this thread's current one, and replaces AUTO by its choice. */
YD__SHARED yd_status yd__card_select(int index, yd__precision *precision, yd__card *card,
                                     cudaDeviceProp *properties, yd_error *err);

#endif
