#ifdef HOST_ERROR
#error on the host
#endif
