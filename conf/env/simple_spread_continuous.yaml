id: mpe/simple_spread-v4  # three agents cover three landmarks
kwargs:
  continuous_actions: true  # a Box of five forces in place of five moves
