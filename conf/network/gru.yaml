name: gru
neurons: null # for CNCS and UNS, the most
