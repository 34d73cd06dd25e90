#ifdef DEVICE_ERROR
#error on the device
#endif
